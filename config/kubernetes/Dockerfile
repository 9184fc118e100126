# The image of all pods. Build it in a folder that holds the wheel of bin/package, and job/ with
# your scripts and job files. Python's minor version and torch's must be those of the wheel.
FROM python:3.11-slim-bookworm
COPY troupe_train-*.whl /wheels/
RUN pip install --no-cache-dir torch==2.11.0 numpy /wheels/*.whl \
    && useradd --uid 10001 --user-group --home-dir /tmp troupe
COPY --chown=10001:10001 job /job
WORKDIR /job
USER 10001:10001
