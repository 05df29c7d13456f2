"""A Flask service that leaks small objects, NumPy arrays and native memory."""

import ctypes
import os
import uuid

import numpy as np
from flask import Flask

app = Flask(__name__)
native = ctypes.CDLL(os.environ["NATIVE_LIBRARY"])
audit_log, features = [], []


def audit():
    audit_log.append([{"id": str(uuid.uuid4()), "n": n} for n in range(150)])  # line: objects


def remember():
    features.append(np.ones((1000, 5)))  # line: arrays


@app.route("/")
def index():
    audit()
    remember()
    return str(native.leak_natively(40_000))  # line: native
