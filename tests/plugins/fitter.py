"""A real gRPC server that answers as the test tells it to."""

from concurrent.futures import ThreadPoolExecutor

import grpc

from jobfit.v1 import fit_pb2, fit_pb2_grpc

DECISION = "jobfit1:3fa9c0d2e1b44a07"


def tag(rest):
    return f"{DECISION}:{rest}"


class Fitter(fit_pb2_grpc.FitterServicer):
    def __init__(self, socket, options=()):
        self.socket, self.options = socket, options
        self.requests, self.repeats = [], []
        self.takes_repeats = None  # An event to wait for first.
        self.answer()

    def answer(self, tag="", message="", action=None, **placement):
        self.response = fit_pb2.FitResponse(tag=tag, message=message, profile="short", **placement)
        self.action = action

    def Fit(self, request, context):
        self.requests.append(request)
        return (self.action and self.action(request, context)) or self.response

    def ReportRepeats(self, repeats, context):
        if self.takes_repeats:
            self.takes_repeats.wait(60)
        for repeat in repeats:
            self.repeats.append(repeat)
        return fit_pb2.RepeatsReported()

    def start(self):
        self.server = grpc.server(ThreadPoolExecutor(4), options=self.options)
        fit_pb2_grpc.add_FitterServicer_to_server(self, self.server)
        self.server.add_insecure_port(f"unix:{self.socket}")
        self.server.start()
        self.socket.chmod(0o666)
        return self

    def stop(self):
        self.server.stop(0).wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
