{% include "cpu.Dockerfile" %}
# NVIDIA's runtime mounts these parts of the host's driver: libcuda, and NVML.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
