"""What one would write without the server: FastAPI around the Python calls."""

import os

import manyhot as mh
import pyarrow as pa
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

model = mh.load(os.environ["MODEL"]).set_params(threads=1)
app = FastAPI()


@app.post("/predict")
async def predict(request: Request) -> JSONResponse:
    body = await request.json()
    if "context" not in body:
        return JSONResponse({"predictions": [model.predict_one(row) for row in body["rows"]]})
    chances = model.predict_candidates(body["context"], pa.Table.from_pylist(body["rows"]))
    return JSONResponse({"predictions": chances.tolist()})
