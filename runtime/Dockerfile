# The light runtime alone. Build it in the repository's top folder:
#   docker build -f runtime/Dockerfile -t offnorm-runtime .
FROM python:3.13-slim AS build
COPY offnorm /src/offnorm
COPY runtime /src/runtime
RUN python -m venv --without-pip /opt/offnorm && pip --python /opt/offnorm/bin/python install --no-cache-dir /src/runtime

FROM python:3.13-slim
COPY --from=build /opt/offnorm /opt/offnorm
ENV PATH=/opt/offnorm/bin:$PATH
USER 10001
EXPOSE 8501
ENTRYPOINT ["offnorm-runtime"]
# Inside a container, loopback cannot be published. So it starts only with OFFNORM_TOKEN set, or with --open added.
CMD ["serve", "/model", "--host", "0.0.0.0", "--port", "8501"]
