"""Instructions in MLflow's prompt registry."""

import re

from mlflow import MlflowClient

from stackelberg_core.errors import UserError

# MLflow reads {{ }} and {% %} as a template, and an instruction is only text.
_AS_TEXT = re.compile(r"\{\{ '\{' \}\}|\{% if 0 %\}\{% endif %\}")


def save_prompt(client: MlflowClient, name: str, text: str, note: str, alias: str) -> None:
    """Adds a version only if the text has changed."""
    name = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)
    if re.search(r"\{[{%]", text):
        text = "{% if 0 %}{% endif %}" + text.replace("{", "{{ '{' }}")
    latest = (
        client.load_prompt(f"prompts:/{name}@latest", allow_missing=True, cache_ttl_seconds=0)
        if client.get_prompt(name)
        else None
    )
    if not latest or latest.template != text:
        latest = client.register_prompt(name, text, commit_message=note)
    client.set_prompt_alias(name, alias, latest.version)


def load_prompt(client: MlflowClient, uri: str) -> str:
    prompt = client.load_prompt(uri, cache_ttl_seconds=0)
    if not prompt or not isinstance(prompt.template, str):
        raise UserError(f"{uri} is a chat prompt. An instruction must be a text prompt.")
    if prompt.template.startswith("{% if 0 %}"):
        return _AS_TEXT.sub(lambda found: "{" * found[0].startswith("{{"), prompt.template)
    return prompt.template
