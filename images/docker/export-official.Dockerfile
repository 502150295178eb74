# {{ no_lock }}
ARG BASE={{ base }}
FROM $BASE
ENV PYTHONUNBUFFERED=1
RUN command -v python || ln -s "$(command -v python3)" /usr/local/bin/python
COPY . /repro/
# This fetches nothing, unless the judge's libraries do not fit this Python. It writes only to judge/.
RUN ["python3", "/repro/reproduce.py", "--prepare"]
WORKDIR /repro/scenario
ENTRYPOINT []
CMD ["python3", "/repro/reproduce.py"]
