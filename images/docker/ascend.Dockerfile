{% include "cpu.Dockerfile" %}
# CANN comes with the base. The driver's libraries are mounted from the host.
ENV LD_LIBRARY_PATH=/usr/local/Ascend/driver/lib64/common:/usr/local/Ascend/driver/lib64/driver${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
