from vlmserve.cli.main import app

app(prog_name="vlmserve")
