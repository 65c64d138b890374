/** A call was refused, or the server failed. `name` is the name of the error, such as `SessionNotFound`. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, name: string, message: string) {
    super(message);
    this.status = status;
    this.name = name;
  }
}
