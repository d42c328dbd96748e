"""The client and the command line. Ray is needed only to start a service."""

from vlmserve.client.clients import AsyncClient, Client
from vlmserve.client.prediction import Prediction
from vlmserve.protocol.errors import ServeError
from vlmserve.protocol.ocr import OcrPage, OcrReply
from vlmserve.protocol.tasks import Region

__all__ = ["AsyncClient", "Client", "OcrPage", "OcrReply", "Prediction", "Region", "ServeError"]
