// Calls to the service, which ask for the API key when it wants one.

const dialog = document.getElementById("ask-key");
let asking = null;

export const storedKey = () => sessionStorage.getItem("vlmserve-key");

function askForKey() {
  asking ??= new Promise((resolve) => {
    const field = document.getElementById("key");
    document.getElementById("why-key").textContent = storedKey()
      ? "That key was refused. Enter another."
      : "This service needs an API key. It is kept until you close this tab.";
    field.value = dialog.returnValue = "";
    dialog.onclose = () => {
      asking = null;
      if (dialog.returnValue) sessionStorage.setItem("vlmserve-key", field.value.trim());
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  });
  return asking;
}

const failure = (body) => new Error((body.error ?? body).message);

async function send(path, body, signal) {
  const headers = storedKey() ? { Authorization: `Bearer ${storedKey()}` } : {};
  const reply = await fetch(path, { method: body ? "POST" : "GET", body, headers, signal });
  if (reply.ok) return reply;
  if (reply.status === 401 && (await askForKey())) return send(path, body, signal);
  throw failure(await reply.json().catch(() => ({ message: `The service answered ${reply.status}.` })));
}

export const json = async (...call) => (await send(...call)).json();

export async function* events(...call) {
  const reader = (await send(...call)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection was lost before the answer ended. Run it again.");
    const parts = (rest + value).split("\n\n");
    rest = parts.pop();
    for (const data of parts.map((part) => part.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error || event.object === "error") throw failure(event);
      yield event;
    }
  }
}

export function form(fields) {
  const data = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    data.append(name, Array.isArray(value) ? JSON.stringify(value) : value);
  }
  return data;
}
