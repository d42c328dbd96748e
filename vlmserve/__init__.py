"""The client and the command line. Ray is needed only to start a service."""

from processors.errors import ServeError
from processors.ocr_results import OcrPage, OcrReply
from processors.results import Region
from vlmserve.client import AsyncClient, Client
from vlmserve.prediction import Prediction

__all__ = ["AsyncClient", "Client", "OcrPage", "OcrReply", "Prediction", "Region", "ServeError"]
