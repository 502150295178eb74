{% include foundation ~ ".Dockerfile" %}
{% if toolkit is defined and toolkit %}
{% include "toolkit.Dockerfile" %}
{% endif %}
WORKDIR /repro
COPY requirements.txt ./
RUN ["{{ prefix }}/bin/python", "-m", "ensurepip"]
RUN ["python", "-m", "pip", "install", "--no-cache-dir", "--no-compile", "--no-deps", "--require-hashes", "--requirement", "requirements.txt"]
COPY {{ startup_file }} {{ prefix }}/lib/python{{ python }}/site-packages/
{% if emulated %}
COPY emulator emulator
COPY toolkit toolkit
ENV PATH={{ prefix }}/bin:/repro/toolkit/bin:$PATH
{% endif %}
{% for package in from_sdist %}
COPY sources/{{ package.name }} sources/{{ package.name }}
RUN {{ package.command }}
{% endfor %}
{% if bindings %}
COPY {{ bindings }} {{ prefix }}/lib/python{{ python }}/site-packages/{{ bindings }}
{% endif %}
COPY . ./
# This fetches nothing, unless the judge's libraries do not fit this Python. It writes only to judge/.
RUN ["python", "/repro/reproduce.py", "--prepare"]
WORKDIR /repro/scenario
CMD ["python", "/repro/reproduce.py"]
