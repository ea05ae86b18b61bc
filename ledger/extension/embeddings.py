"""Ranking descriptions by meaning, with all-MiniLM-L6-v2 as ONNX."""

from collections.abc import Sequence
from pathlib import Path

from ledger.errors import Unavailable
from ledger.extras import require_extra

with require_extra("embeddings"):
    import numpy as np
    import onnxruntime  # type: ignore[import-untyped]
    from huggingface_hub import hf_hub_download
    from numpy.typing import NDArray
    from tokenizers import Padding, Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_MAX_TOKENS = 256  # as the model was trained
_BATCH_SIZE = 32


class MeaningFinder:
    def __init__(self, directory: str | Path | None = None) -> None:
        """Load the embedding model.

        Args:
            directory: A copy of the repository's files. By default they are downloaded once from Hugging Face.

        Raises:
            Unavailable: The files cannot be downloaded or loaded.
        """
        try:
            tokenizer, model = (
                str(Path(directory, n)) if directory else hf_hub_download(REPOSITORY, n) for n in _FILES
            )
            self._tokenizer = Tokenizer.from_file(tokenizer).compile()
            self._session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        except Exception as error:  # these three libraries have no narrower class in common
            raise Unavailable(f"cannot load {' and '.join(_FILES)} from {directory or REPOSITORY}: {error}") from error
        self._vectors: dict[str, NDArray[np.float32]] = {}

    def rank_texts(self, query: str, texts: Sequence[str]) -> list[int]:
        """Return the indexes of `texts`, by descending cosine similarity to `query`."""
        if not texts:
            return []
        uncached = [text for text in texts if text not in self._vectors]
        for start in range(0, len(uncached), _BATCH_SIZE):
            batch = uncached[start : start + _BATCH_SIZE]
            self._vectors.update(zip(batch, self._embed_texts(batch), strict=True))
        similarity = np.stack([self._vectors[text] for text in texts]) @ self._embed_texts([query])[0]
        return [int(index) for index in np.argsort(-similarity, kind="stable")]

    def _embed_texts(self, texts: list[str]) -> NDArray[np.float32]:
        """The mean of each text's token vectors, at unit length."""
        encoded = self._tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(_MAX_TOKENS))
        ids = np.array([each.ids for each in encoded], dtype=np.int64)
        mask = np.array([each.attention_mask for each in encoded], dtype=np.int64)
        tokens = self._session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
        sums = (tokens * mask[..., None]).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), dtype=np.float32)
