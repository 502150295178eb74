{% include foundation ~ ".Dockerfile" %}
WORKDIR /repro
COPY requirements.txt ./
RUN ["{{ prefix }}/bin/python", "-m", "ensurepip"]
RUN ["python", "-m", "pip", "install", "--no-cache-dir", "--no-compile", "--no-deps", "--require-hashes", "--requirement", "requirements.txt"]
{% for package in from_sdist %}
COPY sources/{{ package.name }} sources/{{ package.name }}
RUN {{ package.command }}
{% endfor %}
COPY {{ startup_file }} {{ prefix }}/lib/python{{ python }}/site-packages/
COPY . ./
WORKDIR /repro/scenario
CMD ["python", "/repro/reproduce.py"]
