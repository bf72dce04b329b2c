# One image for the services, for runs, and for the guest of each Pod sandbox. From the repository's root:
#
#     docker build --file deploy/Dockerfile --tag proveout .

# Debian-based, with Rust 1.88 or later, and a C library no newer than that of PYTHON_IMAGE.
ARG RUST_IMAGE=rust:1-bookworm
# Debian-based, with Python 3.11 or later and its venv module.
ARG PYTHON_IMAGE=python:3.12-slim-bookworm

FROM ${RUST_IMAGE} AS wheel
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv \
    && python3 -m venv /opt/build
COPY . /source
RUN /opt/build/bin/pip wheel --no-deps --wheel-dir /wheel /source

FROM ${PYTHON_IMAGE} AS installed
ARG EXTRAS=e2b,kubernetes,postgres,serve,vercel
COPY requirements.lock /
COPY --from=wheel /wheel /wheel
RUN python3 -m venv /opt/proveout && /opt/proveout/bin/pip install --no-cache-dir \
    --constraint /requirements.lock "$(echo /wheel/*.whl)[${EXTRAS}]"

FROM ${PYTHON_IMAGE}
COPY --from=installed /opt/proveout /opt/proveout
ENV PATH=/opt/proveout/bin:/usr/local/bin:/usr/bin:/bin HOME=/home/proveout PYTHONUNBUFFERED=1
RUN ln -s "$(python -c 'import proveout_core; print(proveout_core.GUEST_BINARY)')" /usr/local/bin/proveout-guest \
    && /usr/sbin/useradd --uid 10001 --user-group --create-home proveout \
    && install --directory --owner proveout --group proveout /project
USER 10001:10001
WORKDIR /project
ENTRYPOINT ["proveout"]
CMD ["--help"]
