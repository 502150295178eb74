{# Adds packages, which the host has installed from the lock: the build needs no network and sees no credentials. #}
FROM {{ parent }}
COPY environment/ {{ prefix }}/
