"""A recipe is followed down to the stack of its final image, and what cannot be followed is named."""

import pytest

from envcheck.model.choice import Choice
from tests.support.recipes import RTX_5090, TORCH_IMAGE, faults, judge, read

PYTHON = "FROM python:3.11-slim\n"
TORCH = f"FROM {TORCH_IMAGE}\n"
UBUNTU = "FROM nvidia/cuda:12.4.1-runtime-ubuntu22.04\n"
INDEX = "https://download.pytorch.org/whl/cu118"
FILES = {
    "requirements.txt": "torch==2.6.0\n",
    "ranges.txt": "torch>=2.1\ntorchvision\n",
    "scripts/install.sh": 'set -e\nVERSION=${1:-2.4.1}\npip install "torch==$VERSION"\n',
    "environment.yml": "name: lab\ndependencies:\n  - python=3.10\n  - pip:\n      - torch==2.6.0\n",
    "pyproject.toml": '[project]\nname = "a"\nversion = "1"\n[project.optional-dependencies]\ngpu = ["torch==2.6.0"]\n',
}


def describe(text, name="Dockerfile", **options):
    (snapshot,) = read({name: text} | FILES, **options).values()
    assert not snapshot.failed_probes
    return " ".join([snapshot.packages.interpreter.value.version, *(each.version for each in snapshot.packages.builds)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TORCH + "COPY ranges.txt .\nRUN pip install -r ranges.txt", "3.11 2.5.1+cu124"),
        (TORCH + "COPY requirements.txt /tmp/r.txt\nRUN pip install -Ur /tmp/r.txt", "3.11 2.6.0+cu124"),
        (TORCH + "RUN pip uninstall -y torch", "3.11"),
        (TORCH + "RUN pip install torchvision==0.21.0", "3.11 2.6.0+cu124"),
        (PYTHON + f"RUN pip install torch==2.6.0 -i {INDEX} && pip install torch==2.6.0", "3.11 2.6.0+cu118"),
        (PYTHON + "RUN pip install torch==2.6.0\nRUN python -m pip install torch==2.4.1", "3.11 2.4.1+cu121"),
        (PYTHON + f'ENV PIP_INDEX_URL {INDEX}\nRUN ["pip", "install", "torch==2.6.0"]', "3.11 2.6.0+cu118"),
        (PYTHON + "RUN uv pip install --system --torch-backend=cu118 torch==2.6.0", "3.11 2.6.0+cu118"),
        (PYTHON + "WORKDIR /a\nCOPY . b\nRUN cd b && pip install '.[gpu]'", "3.11 2.6.0+cu124"),
        (PYTHON + "COPY . .\nRUN pip install .", "3.11"),
        (PYTHON + "COPY . .\nRUN pip install --no-dependencies '.[gpu]'", "3.11"),
        (PYTHON + "RUN pip install $(echo 'torch==2.6.0' | tr -d '\\t\\r\\n')", "3.11 2.6.0+cu124"),
        (PYTHON + "COPY . /a\nRUN bash /a/scripts/install.sh 2.6.0", "3.11 2.6.0+cu124"),
        (PYTHON + "COPY req*.txt ./\nRUN pip install -r requirements.txt", "3.11 2.6.0+cu124"),
        (PYTHON + "RUN --mount=source=requirements.txt,target=/r pip install -r /r", "3.11 2.6.0+cu124"),
        (PYTHON + "COPY <<E /r\ntorch==2.6.0\nE\nRUN <<E\nset -e\npip install -r /r\nE", "3.11 2.6.0+cu124"),
        (PYTHON + "RUN echo torch==2.6.0 > /r && pip install -r /r", "3.11 2.6.0+cu124"),
        (PYTHON + "COPY . .\nRUN uv export --extra gpu > r && pip install -r r", "3.11 2.6.0+cu124"),
        (PYTHON + "COPY . .\nRUN poetry install -E gpu", "3.11 2.6.0+cu124"),
        ("ARG V=2.6.0\n" + PYTHON + "RUN pip install torch==${V:-2.4.1}", "3.11 2.4.1+cu121"),
        ("ARG V=2.6.0\n" + PYTHON + "ARG V\nRUN pip install torch==$V", "3.11 2.6.0+cu124"),
        (PYTHON + "ENV V=2.6.0\nARG V=2.4.1\nRUN pip install torch==$V", "3.11 2.6.0+cu124"),
        (UBUNTU + "RUN apt-get install -y python3-pip && pip3 install torch==2.6.0", "3.10 2.6.0+cu124"),
        (UBUNTU + "RUN apt install python3.12 && python3.12 -m pip install torch==2.6.0", "3.12 2.6.0+cu124"),
        (UBUNTU + "RUN uv venv -p 3.12 /v && . /v/bin/activate && uv pip install torch==2.6.0", "3.12 2.6.0+cu124"),
        (UBUNTU + "COPY . .\nRUN conda env create -f environment.yml", "3.10 2.6.0+cu124"),
        (
            UBUNTU + 'RUN conda create -yn a python=3.9\nSHELL ["conda", "run", "-n", "a", "bash", "-c"]\n'
            "RUN pip install torch==2.6.0",
            "3.9 2.6.0+cu124",
        ),
        (TORCH + "RUN conda install pytorch=2.1.0 pytorch-cuda=11.8 && pip install 'torch>=2' timm", "3.11 2.1.0"),
        (PYTHON + "RUN conda install pytorch=2.1.0 && pip install torch==2.6.0", "3.11 2.6.0+cu124"),
        (TORCH + 'RUN uv pip install --prefix "$(python prefix.py)" torch', "3.11 2.5.1+cu124"),
        (PYTHON + "COPY . a\nRUN pip install -e 'a[gpu]'", "3.11 2.6.0+cu124"),
        (PYTHON + "RUN pip install torch==2.6.0\n" + PYTHON, "3.11"),
        (
            PYTHON + "RUN python -m venv /v && /v/bin/pip install torch==2.6.0\n" + UBUNTU + "COPY --from=0 /v /v",
            "3.11 2.6.0+cu124",
        ),
        (
            PYTHON + "RUN pip install torch==2.6.0\n" + PYTHON + "COPY --from=0 /usr/local /usr/local",
            "3.11 2.6.0+cu124",
        ),
        (
            PYTHON + "RUN pip wheel -w /w torch==2.6.0\n" + PYTHON + "COPY --from=0 /w /w\nRUN pip install /w/*.whl",
            "3.11 2.6.0+cu124",
        ),
        (f"FROM {TORCH_IMAGE} AS on-amd64\nFROM on-$TARGETARCH", "3.11 2.5.1+cu124"),
    ],
)
def test_the_final_image_holds_what_was_installed_last(text, expected):
    assert describe(text) == expected


def test_the_context_may_lie_above_the_dockerfile():
    text = PYTHON + "COPY . /src\nRUN pip install -r /src/requirements.txt"
    assert describe(text, "docker/gpu.Dockerfile") == "3.11 2.6.0+cu124"


def test_a_build_argument_outranks_the_default():
    text = "ARG P=3.11\nFROM python:$P\nARG V=2.4.1\nRUN pip install torch==$V"
    assert describe(text, choice=Choice(build_args=(("P", "3.12"), ("V", "2.6.0")))) == "3.12 2.6.0+cu124"


def test_only_dockers_own_arguments_reach_a_from_without_a_global_arg():
    text = "FROM python:${TARGET_PYTHON:-3.11}-slim\nARG TARGET_PYTHON\nRUN pip install torch==2.6.0"
    assert describe(text, choice=Choice(build_args=(("TARGET_PYTHON", "3.10"),))) == "3.11 2.6.0+cu124"


def test_a_range_in_tr_is_not_taken_for_its_characters():
    (snapshot,) = read({"Dockerfile": PYTHON + "RUN pip install torch==$(echo 2.6.0 | tr -d 5-7)"}).values()
    assert "2.6.0" not in [distribution.version for distribution in snapshot.packages.distributions.value]


def test_a_definition_has_arguments_files_and_stages():
    text = (
        "Bootstrap: docker\nFrom: python:{{ P }}\nStage: one\n%arguments\n  P=3.12\n"
        "%post\n  python -m venv /v\n  /v/bin/pip install -r /r\n%files\n  requirements.txt /r\n"
        "Bootstrap: docker\nFrom: ubuntu:24.04\n%files from one\n  /v /v\n"
    )
    assert describe(text, "a.def") == "3.12 2.6.0+cu124"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("FROM example.org/base:1\nRUN pip install torch==2.6.0", "example.org/base:1"),
        (TORCH + "RUN git clone x y && pip install -r y/requirements.txt", "y/requirements.txt"),
        (TORCH + "RUN bash /opt/setup.sh", "/opt/setup.sh"),
        (TORCH + "RUN pip install $(python list.py)", "only the build knows"),
        (TORCH + "RUN cat r | xargs pip install", "xargs"),
        (
            TORCH + "COPY . .\nRUN sed -i /torch/d requirements.txt && pip install -r requirements.txt",
            "requirements.txt",
        ),
    ],
)
def test_a_gap_is_named_and_withholds_the_pass_while_the_rest_is_judged(text, named):
    report = judge({"Dockerfile": text} | FILES)
    assert report.status == "inconclusive"
    assert named in report.headline
    assert faults(judge({"Dockerfile": text}, RTX_5090)) == {"gpu-arch-unsupported": "error"}


@pytest.mark.parametrize(
    "text",
    [
        "FROM example.org/base:1\nRUN pip install torch",
        TORCH + "RUN if nvidia-smi; then pip install torch==2.11.0; fi",
        "ARG BASE\nFROM $BASE",
    ],
)
def test_what_may_not_be_installed_is_no_error(text):
    report = judge(text)
    assert (report.status, faults(report)) == ("inconclusive", {})


def test_a_compose_service_extends_builds_and_takes_variables():
    files = {
        "compose.yaml": (
            "services:\n  app:\n    extends: {file: parts/base.yaml, service: base}\n"
            "    build:\n      target: gpu\n      args: ['V=${V:-2.4.1}', 'P=${P:-3.12}']\n"
            "  db:\n    image: postgres:16\n"
        ),
        "parts/base.yaml": "services:\n  base:\n    build: {context: .., dockerfile: a.Dockerfile}\n    gpus: all\n",
        "a.Dockerfile": "ARG P\nFROM python:$P AS gpu\nARG V\nRUN pip install torch==$V\nFROM scratch\n",
        ".env": "V=2.6.0\n",
    }
    ((name, snapshot),) = read(files).items()
    assert (name, snapshot.packages.interpreter.value.version) == ("app", "3.12")
    assert snapshot.packages.builds[0].version == "2.6.0+cu124"
    assert snapshot.container.service.requests_gpu


def test_pods_are_found_in_workloads_of_any_kind():
    pod = f"{{spec: {{containers: [{{name: c, image: '{TORCH_IMAGE}'}}, {{name: proxy, image: nginx}}]}}}}"
    specs = {
        "Deployment": f"{{template: {pod}}}",
        "CronJob": f"{{jobTemplate: {{spec: {{template: {pod}}}}}}}",
        "RayCluster": f"{{workerGroupSpecs: [{{template: {pod}}}]}}",
        "Service": "{ports: []}",
    }
    documents = [
        f"apiVersion: v1\nkind: {kind}\nmetadata: {{name: {kind}}}\nspec: {spec}\n" for kind, spec in specs.items()
    ]
    assert list(read({"all.yaml": "---\n".join(documents)})) == ["Deployment/c", "CronJob/c", "RayCluster/c"]


def test_an_images_own_build_has_no_label_of_another_cuda():
    [snapshot] = read("FROM pytorch/pytorch:1.6.0-cuda10.0-cudnn7-runtime").values()
    assert [(build.version, build.cuda.value) for build in snapshot.packages.builds] == [("1.6.0", "10.0")]
