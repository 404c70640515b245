# CI has no container runtime. packaging/image.sh builds the same image without one, from the second stage's settings.
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w" -o /waybill ./cmd/waybill && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /waybill /waybill
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
USER 65532:65532
WORKDIR /data
VOLUME /data
# These are not loopback addresses, so the server wants a user: set WAYBILL_ADMIN_SECRET.
# They are only defaults: the settings file, WAYBILL_HTTP and --http each win over them.
ENV WAYBILL_DEFAULT_HTTP=0.0.0.0:7420 WAYBILL_DEFAULT_AMQP=0.0.0.0:5672 \
    WAYBILL_DEFAULT_KAFKA=0.0.0.0:9092 WAYBILL_DEFAULT_SQS=0.0.0.0:9324
EXPOSE 7420 5672 9092 9324
ENTRYPOINT ["/waybill"]
CMD ["serve"]
