# The base image: Cairn, Python, Node.js and the UI bundler. A project's image starts from it; see docs/deployment.md.
ARG PYTHON_VERSION=3.12
ARG NODE_VERSION=22

FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-X github.com/cairn-server/cairn.version=$VERSION" -o /out/cairn ./cmd/cairn

FROM node:${NODE_VERSION}-bookworm-slim AS node

FROM python:${PYTHON_VERSION}-slim-bookworm
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
# tini reaps the processes that a replaced worker leaves behind. It holds the container's secrets in its
# environment, which Linux keeps from the other processes of its user only if they cannot read its program.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libatomic1 tini \
    && rm -rf /var/lib/apt/lists/* \
    && chmod 711 /usr/bin/tini \
    && ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && npm install --global --ignore-scripts @langchain/langgraph-ui@1.7.0 \
    && npm cache clean --force \
    && useradd --create-home --uid 10001 --user-group cairn \
    && python -m venv /opt/venv \
    && mkdir /app \
    && chown -R cairn:cairn /opt/venv /app
COPY --from=build /out/cairn /usr/local/bin/cairn

ENV VIRTUAL_ENV=/opt/venv \
    PATH=/opt/venv/bin:$PATH \
    LANGGRAPH_SERVER_HOST=0.0.0.0 \
    LOG_JSON=true
# By number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /app
EXPOSE 8123
HEALTHCHECK --interval=10s --timeout=6s --start-period=60s CMD ["cairn", "health"]
ENTRYPOINT ["tini", "--", "cairn"]
CMD ["serve"]
