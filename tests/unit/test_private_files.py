"""Which files beside a scenario are kept from results, and which of their values are masked."""

import pytest

from harness.scenario.snapshot import leave_out_private, private_files, secrets_in

PRIVATE = (
    ".env .env.local prod.env .envrc .netrc .pypirc id_ed25519 tls.key hf_token secrets.yaml .aws/config"
)
ORDINARY = (
    ".env.example env.sh environment.yml id_rsa.pub tokenizer.json tokens.txt keys.json token.py ca.pem"
)


def test_credentials_are_left_out_and_ordinary_files_stay(tmp_path):
    (tmp_path / ".aws").mkdir()
    for name in f"{PRIVATE} {ORDINARY}".split():
        (tmp_path / name).write_text("text")
    (tmp_path / "server.pem").write_text("-----BEGIN EC PRIVATE KEY-----\n")
    said = leave_out_private(tmp_path)
    assert {file.name for file in tmp_path.rglob("*") if file.is_file()} == set(ORDINARY.split())
    assert all(name in said for name in [*PRIVATE.split(), "server.pem"])


@pytest.mark.parametrize(
    ("text", "secrets"),
    [
        ("export HF_TOKEN='two words'\r\nMODEL=org/model\nPORT=8000", ["two words"]),
        ("AWS_SECRET_ACCESS_KEY = abc/def\nMAX_TOKENS=100000\nKEY_FILE=/etc/key", ["abc/def"]),
        ("machine host login me password hunter22", ["hunter22"]),
        ("DATABASE=postgres://me:hunter22@host/db", ["hunter22"]),
        ("ANY=hf_0123456789abcdef", ["hf_0123456789abcdef"]),
        ("DB_PW=hunter22\nLOGIN=x9Kq27LmZp", ["hunter22", "x9Kq27LmZp"]),
        ("SORT_KEY=max_tokens\nBACKEND=FLASH_ATTN", []),
        ("0123456789abcdefXYZ\n", ["0123456789abcdefXYZ"]),
    ],
)
def test_secret_values_are_told_from_settings(tmp_path, text, secrets):
    (tmp_path / ".env").write_text(text)
    assert list(secrets_in(private_files(tmp_path))) == secrets
