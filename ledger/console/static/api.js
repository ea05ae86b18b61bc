// The client of the JSON API. An ApiError's message is the `detail` of the response.

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function buildQueryString(values) {
  const entries = Object.entries(values).filter(([, value]) => value != null && value !== "" && value !== false);
  return entries.length ? `?${new URLSearchParams(entries)}` : "";
}

export async function sendRequest(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new ApiError(0, "the console server is unreachable; check that it is running");
  });
  if (response.ok) return response;
  const errorBody = await response.json().catch(() => ({ detail: response.statusText }));
  throw new ApiError(response.status, errorBody.detail);
}

export const getJson = async (path, query = {}) => (await sendRequest(path + buildQueryString(query))).json();

export async function sendJson(path, body, method = "POST") {
  const headers = { "content-type": "application/json" };
  const response = await sendRequest(path, { method, headers, body: JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}
