# One image for the edge and the worker. From the repository's root:
#   docker build -f deploy/Dockerfile -t headwater .

FROM python:3.14-slim AS build
ARG EXTRAS=files,postgres,mysql,s3,sftp,notify,protobuf,xlsx,model
COPY . /source
RUN python -m venv /opt/headwater && /opt/headwater/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.14-slim
COPY --from=build /opt/headwater /opt/headwater
RUN groupadd --gid 10001 headwater \
    && useradd --uid 10001 --gid 10001 --create-home --home-dir /var/lib/headwater headwater
USER 10001
WORKDIR /var/lib/headwater
ENV PATH=/opt/headwater/bin:$PATH HEADWATER_CONFIG=/etc/headwater/headwater.yaml
EXPOSE 6066
ENTRYPOINT ["headwater"]
CMD ["worker"]
