/** A call was refused, or the server failed. `name` is the name of the error, such as `SessionNotFound`. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, name: string, message: string) {
    super(message);
    this.status = status;
    this.name = name;
  }
}

/** What a response that is not `ok` says. */
export async function toApiError(response: Response, base: string): Promise<ApiError> {
  // A proxy's error page is not JSON.
  const refusal = (await response.json().catch(() => undefined)) as { error?: Partial<Error> } | undefined;
  const {
    name = "ApiError",
    message = `The server answered ${response.status}. Check that it is up at ${base}.`,
  } = refusal?.error ?? {};
  return new ApiError(response.status, name, message);
}
