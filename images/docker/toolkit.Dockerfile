{# Adds nvcc. Not at /usr/local/cuda, where NVIDIA's runtime would prefer the toolkit's copy of the driver. #}
{% if parent is defined %}
FROM {{ parent }}
{% endif %}
ENV CUDA_HOME=/opt/cuda PATH=$PATH:/opt/cuda/bin
COPY --from={{ toolkit.image }} /usr/local/cuda-{{ toolkit.cuda }}/ /opt/cuda/
