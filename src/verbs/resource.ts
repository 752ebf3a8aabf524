/** Something to close. `await using` closes it too, and closing twice does nothing. */
export interface Resource extends AsyncDisposable {
  close(): Promise<void>;
}
