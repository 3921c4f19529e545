# From the repository's root: docker build -f deploy/Dockerfile -t rpcprobe .
FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /rpcprobe ./cmd/rpcprobe

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /rpcprobe /rpcprobe
USER 65534:65534
EXPOSE 8545
ENTRYPOINT ["/rpcprobe"]
# It reads RPC_URLS, and needs RPCPROBE_TOKEN, as this address is not loopback.
CMD ["serve", "--listen", "0.0.0.0:8545"]
