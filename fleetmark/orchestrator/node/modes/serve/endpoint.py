"""Finds out what requests a server takes, and writes them."""

import http.client
import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fleetmark.orchestrator.model.case import Address
from fleetmark.orchestrator.node.modes.serve.client import Client, Request
from fleetmark.orchestrator.node.modes.serve.reply import Reply
from fleetmark.workloads.api import CannotRun

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
STANDARD_FIELDS = {"stream": True, "stream_options": {"include_usage": True}, "temperature": 0}
# Not in OpenAI's API. The first makes every reply as long as was asked. Without the second, a reply of
# nothing but end-of-sequence tokens would look empty.
EXTENSION_FIELDS = {"ignore_eos": True, "skip_special_tokens": False}
NO_SUCH_PATH = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)
BAD_FIELDS = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)

POLL_SECONDS = 0.1
LISTING_SECONDS = 10  # a server that is still loading may listen, and not answer
PROBE_WORDS = 8
FITTING_ROUNDS = 3
MAX_WORDS_PER_TOKEN = 2  # a server that cuts prompts short must not make them grow without bound
MAX_MODELS_NAMED = 3
SEED = 0
# Common enough that, after a space, each is one token in the usual vocabularies.
WORDS = """
time year people way day man thing woman life child world school state family student group country problem
hand part place case week company system program question work government number night point home water room
mother area money story fact month lot right study book eye job word business issue side kind head house
service friend father power hour game line end member law car city community name president team minute idea
body information back parent face level office door health person art war history party result change morning
reason research girl moment air teacher force education foot boy age policy music market sense nation plan
college interest experience effect use class control care field development role effort rate heart show leader
light voice wife mind price report decision son view town road arm difference value building action model
season society tax director position player record paper space ground form event matter center couple site
project activity star table need court oil situation cost industry figure street image phone data picture
practice piece land product doctor wall news test movie north love support step baby computer type film tree
""".split()  # noqa: SIM905


def wait_for_models(address: Address, check_server: Callable[[], None]) -> list[str]:
    """Wait until the server answers /v1/models, and return the names that it lists, if any."""
    while True:
        check_server()
        connection = http.client.HTTPConnection(*address, timeout=LISTING_SECONDS)
        try:
            connection.request("GET", "/v1/models")
            response = connection.getresponse()
            if response.status < HTTPStatus.INTERNAL_SERVER_ERROR or response.status in NO_SUCH_PATH:
                return _model_names(response.read())
        except (OSError, http.client.HTTPException):
            pass  # it does not listen yet
        finally:
            connection.close()
        time.sleep(POLL_SECONDS)


def _model_names(body: bytes) -> list[str]:
    try:
        return [str(model["id"]) for model in json.loads(body)["data"]]
    except (ValueError, KeyError, TypeError):
        return []


def choose_model(listed: Sequence[str], argv: Sequence[str]) -> str | None:
    """Choose the model to ask for: the only one listed, or else the one that the command line names."""
    if len(listed) <= 1:
        return listed[0] if listed else None
    if named := [name for name in listed if name in argv]:
        return named[0]
    raise CannotRun(
        f"The server has {len(listed)} models, such as {', '.join(listed[:MAX_MODELS_NAMED])}. "
        "Name one with `request: {model: NAME}`."
    )


class Endpoint:
    """Writes requests in the form that one server takes. Call `negotiate` first."""

    def __init__(self, client: Client, user_fields: Mapping[str, Any]) -> None:
        """`user_fields` go into each request's body. One whose value is None is left out of it."""
        self._client = client
        self._user_fields = user_fields
        self._random = random.Random(SEED)
        self._path = COMPLETIONS
        self._probe_tokens: int | None = None  # in a prompt of PROBE_WORDS
        self.sends_extensions = True

    def request(self, words: int, output_tokens: int) -> Request:
        """Write a request with a prompt of this many random words, which no prefix cache can answer."""
        prompt = " ".join(self._random.choices(WORDS, k=words))
        body: dict[str, Any] = {**STANDARD_FIELDS, "max_tokens": output_tokens}
        if self._path == CHAT:
            body["messages"] = [{"role": "user", "content": prompt}]
        else:
            body["prompt"] = prompt
        if self.sends_extensions:
            body |= EXTENSION_FIELDS
        body |= self._user_fields
        return Request(self._path, {name: value for name, value in body.items() if value is not None})

    def negotiate(self) -> Reply:
        """Send short requests until one is answered or every form is refused. Return the last reply."""
        while True:
            reply = self._client.ask(self.request(PROBE_WORDS, 1))
            if reply.status == HTTPStatus.SERVICE_UNAVAILABLE:  # the model is still loading
                time.sleep(POLL_SECONDS)
            elif reply.status in NO_SUCH_PATH and self._path == COMPLETIONS:
                self._path = CHAT
            elif reply.status in BAD_FIELDS and self.sends_extensions:
                self.sends_extensions = False
            else:
                self._probe_tokens = reply.prompt_tokens
                return reply

    def words_for(self, prompt_tokens: int) -> tuple[int, float]:
        """Find the words in a prompt of this length, and the tokens in a word, by the server's own count."""
        words = prompt_tokens
        tokens_per_word = 1.0
        for _ in range(FITTING_ROUNDS):
            counted = self._client.ask(self.request(words, 1)).prompt_tokens
            if not counted or counted == prompt_tokens:
                break
            # Subtract the short probe, to cancel the tokens that a chat template adds to every prompt.
            if self._probe_tokens and words >= 2 * PROBE_WORDS and counted > self._probe_tokens:
                tokens_per_word = (counted - self._probe_tokens) / (words - PROBE_WORDS)
            fitted = words + round((prompt_tokens - counted) / tokens_per_word)
            words = max(1, min(fitted, MAX_WORDS_PER_TOKEN * prompt_tokens))
        return words, tokens_per_word
