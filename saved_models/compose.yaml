# Serves every model in this folder: `docker compose up`. New versions and models need no restart.
services:
  serving:
    image: tensorflow/serving:2.20.0
    # The image's own entry point names a single model.
    entrypoint: tensorflow_model_server
    command:
      - --port=8500
      - --rest_api_port=8501
      - --rest_api_timeout_in_ms=120000
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=10
      - --enable_batching=true
      - --batching_parameters_file=/models/batching.config
    environment:
      TF_ENABLE_ONEDNN_OPTS: "1"
    # The server asks for no password, so only this machine can reach it.
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - .:/models:ro
