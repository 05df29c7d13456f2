"""A Flask service that uses NumPy, pandas and lxml, and leaks. It sends its requests to itself."""

import sys
import uuid

import numpy as np
import pandas as pd
from flask import Flask
from lxml import etree

app = Flask(__name__)
audit_log, cached_features = [], []


@app.route("/")
def index() -> str:
    audit_log.append([{"id": str(uuid.uuid4()), "number": number} for number in range(150)])
    table = pd.DataFrame(np.random.default_rng().random((1000, 5)))
    cached_features.append(table.to_numpy(copy=True))
    etree.fromstring("<order>" + "<item>1</item>" * 100 + "</order>")
    return str(table.sum().sum())


client = app.test_client()
for _ in range(int(sys.argv[1])):
    assert client.get("/").status_code == 200
