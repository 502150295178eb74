{# The foundation of every image: the base's Python, with an empty environment. Emulated cells use it too. #}
ARG BASE={{ base }}
FROM $BASE
USER 0
RUN ["python3", "-m", "venv", "--without-pip", "{{ prefix }}"]
ENV VIRTUAL_ENV={{ prefix }} PATH={{ prefix }}/bin:$PATH
ENTRYPOINT []
