"""Command lines and source lines in which «this» is a secret, and nothing else is."""

import shlex

# In parts, so that scanners of repositories do not take them for real ones.
_RANDOM = "q7Zt" + "Lm2Xw9RbVc4Kd8NpYs3Hf6Jg" + "Ae5Tu1"
_PREFIXES = "hf_ ghp_ github_pat_ glpat- sk- sk-proj- sk-ant-api03- xoxb-12-34- nvapi- wandb_v1_"
_KNOWN = [prefix + _RANDOM for prefix in _PREFIXES.split()]
_KNOWN += ["AKIA" + _RANDOM[:16].upper(), f"AIza{_RANDOM}_", f"eyJ{_RANDOM}.eyJ{_RANDOM}.{_RANDOM}"]

# As typed into a shell.
_COMMANDS = [
    "python train.py --api-key=«x» --lr 0.1",
    "python train.py --token «x» --wandb-key «y» --epochs 3",
    "python train.py --hub_token «abc» -password «123456» --client-secret=«a/b+c=»",
    "python train.py --password '«two words»' data",
    "python train.py '--password=«p&a;s) w\"d»' data",
    'python train.py "--password=«it\'s»" --db-password "«it\'s»" data',
    "env HF_TOKEN=«x» WANDB_API_KEY=«y» OPENAI_KEY=«z» PGPASSWORD=«p» DB_PASS=«q» python a.py",
    "env AWS_SECRET_ACCESS_KEY=«/abc+def» BACKEND_TOKEN=«x» GITHUB_PAT=«y» ./solver",
    f"env HF_TOKEN_WRITE=«{_RANDOM}» ./solver --key «{_RANDOM}»",
    "srun --export=ALL,HF_TOKEN=«x»,A=1 ./solver",
    "bash -c 'HF_TOKEN=«x» python a.py --token «y»; echo done'",
    "bash -lc 'export HF_TOKEN=\"«a b»\" && python a.py --api-key \\\n  «y»'",
    "bash -c \"python a.py --token '«a b»' --lr 1\"",
    'bash -c \'python -c "login(token=\\"«x»\\")"\'',
    "python -c \"login(token='«x»'); run(key='loss')\"",
    'python -c \'import os; os.environ["X_KEY"] = "«x»"; f(token=os.environ["X_KEY"])\'',
    "python train.py wandb.api_key=«x» +hub.token=«y» model.key=loss",
    'python a.py --config \'{"apiKey": "«x»", "accessToken":"«y»", "max_tokens": 5}\'',
    "python a.py --config '{api_key: «x», lr: 1}'",
    "python a.py --db postgresql://ada:«p@ss»@db:5432/runs --cache redis://:«x»@cache",
    f"pip install git+https://«{_RANDOM}»@example.org/a.git",
    "python a.py 'https://example.org/a?X-Amz-Expires=60&X-Amz-Signature=«ab12»&b=1'",
    "python a.py 'https://example.org/a?sv=2024&sig=«ab%2B»' 'https://example.org/?token=«x»&a=1'",
    "python a.py --notify https://hooks.slack.com/services/«T0/B0/abc»",
    "python a.py -H 'Authorization: Bearer «x»' -H 'X-Api-Key: «y»' -H 'Cookie: «a=1; b=2»'",
    "sh -c 'curl -s -u ada:«x» example.org; wandb login «y»; sshpass -p «z» ssh node'",
    "sh -c 'docker login -u ada -p «x» example.org && mkdir -p out'",
    "python a.py '-----BEGIN PRIVATE KEY-----«\nabc\ndef\n»-----END PRIVATE KEY-----'",
    *(f"python a.py «{token}» 3" for token in _KNOWN),
    "python a.py --max-tokens 512 --tokenizer gpt2 --max_new_tokens=64 --auth-mode basic",
    "python a.py --pad-token PAD --eos_token '</s>' --mask-token-id 4 --token 50256 --per-token x",
    "python a.py --use-auth-token --lr 1 --token=None --use_auth_token True --key loss",
    "python a.py --token-file /run/token --api-key-env OPENAI --password-file p --secret-dir s",
    "python a.py --metric-key eval/loss --key encoder.layer.0.intermediate.dense --pass forward",
    "env TOKENIZERS_PARALLELISM=false PWD=/work GOOGLE_APPLICATION_CREDENTIALS=/a.json python a.py",
    "bash -c 'python a.py --token $HF_TOKEN --api-key \"${KEY}\" --password=$(cat p)'",
    "python a.py --init tcp://node:29500 git@example.org:a/b ssh://ada@node:22/a hf_hub_download",
    "python a.py --task sk-learn-baseline-with-long-name --run task-0123456789abcdef0123456789",
    "docker run -u 1000:1000 -p 80:80 vault/secret:latest python é.py",
]
_SOURCES = [
    'model = load("gpt2", token="«x»").cuda()',
    "client = OpenAI(api_key='«x»', base_url=url)",
    'password = "«a\\"b, c»"  # and more',
    'token: str | None = "«x»"',
    'run(SECRET_KEY=b"«x»", passphrase="""«y»""", api_key=SecretStr("«z»"))',
    'os.environ["X_KEY"] = "«x»"',
    'WANDB_KEY = u"«x»"; load(token=os.getenv("HF_TOKEN") or "«y»", name=name or "gpt2")',
    'load(password="«a or b»") or "gpt2"',
    'os.environ.setdefault("HF_TOKEN", "«x»"); os.getenv("API_KEY", "«y»")',
    'setenv("NGC_KEY", "«x»", 1); const char token[] = "«y»";',
    "post(url, json={'password': '«x»', 'user': 'ada'}, auth=('ada', '«y»'))",
    'get(url, headers={"Authorization": "Basic «eDp5»", "X-Other": "Bearer «x»"})',
    'run(["python", "a.py", "--token", "«x»", "--api-key=«y»"])',
    'parser.add_argument("--api-key", type=str, default="«x»")',
    'os.system("HF_TOKEN=«x» python a.py --token «y»")',
    'connect("host=db password=«x» user=ada"); connect("Uid=ada;Pwd=«y»;Port=1")',
    'read("s3://ada:«x»@bucket/a")',
    f'wandb.login(key="«{_RANDOM}»")',
    f'login("«{_KNOWN[0]}»")',
    "step()  # password=«x»",
    'assert password == "«x»"',
    'load(token="«cut short»',
    'tokenizer.add_special_tokens({"pad_token": "[PAD]", "eos_token": "end"})',
    'load(pad_token="<pad>", image_token="IMG", token="<s>", tokenizer="gpt2")',
    "key = jax.random.key(0); key, subkey = jax.random.split(key)",
    'best = max(rows, key="loss"); LOSS_KEY = "loss"; get(key="model.layers.0.self_attn")',
    "load(token=token, api_key=args.api_key, password=getpass(), secret=None)",
    'load(token=os.environ["HF_TOKEN"], api_key=os.getenv("KEY"), password="")',
    'next_token = logits[:, -1].argmax(); print(f"token={token}", "token=" + token, "a")',
    'password = input("Password: "); print("token:", token, "time per token: 5 ms")',
    'get(f"https://{user}:{password}@host", headers={"Authorization": f"Bearer {token}"})',
    'if token == "def": columns = ["token", "label", "secret", "key"]',
    'parser.add_argument("--token", "-t", help="your token")',
    'language_token = f"<|{language}|>" if token[0] == "v" else load(delimiter_token="|")',
    "x = embed(token)  # token: shape [B, T]",
]


def _split(marked):
    """The text as it is, and as it is once masked."""
    parts = marked.replace("»", "«").split("«")
    return "".join(parts), "".join("***" if at % 2 else part for at, part in enumerate(parts))


def _as_recorded(command):
    """The marks must not make shlex quote a word."""
    hidden = command.replace("«", "@@1").replace("»", "@@2")
    return shlex.join(shlex.split(hidden)).replace("@@1", "«").replace("@@2", "»")


COMMANDS = [_split(_as_recorded(command)) for command in _COMMANDS]
SOURCES = [_split(line) for line in _SOURCES]
