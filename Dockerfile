FROM python:3.14-slim
COPY . /source
RUN pip install --no-cache-dir '/source[streams]' \
    && rm -r /source \
    && useradd --create-home ledger \
    && install -d -o ledger /ledger /state
USER ledger
ENV LEDGER_HOME=/ledger/home LEDGER_STATE_DIR=/state
ENTRYPOINT ["ledger"]
