# {{ no_lock }}
ARG BASE={{ base }}
FROM $BASE
ENV PYTHONUNBUFFERED=1
COPY . /repro/
WORKDIR /repro/scenario
ENTRYPOINT []
CMD ["python3", "/repro/reproduce.py"]
