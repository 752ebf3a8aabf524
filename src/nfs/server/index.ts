import type { NfsServer, ServeOptions } from './serve.js';

export type { NfsServer, NfsServerInfo, ServeOptions } from './serve.js';

/** Exports `directory`, under its absolute path, by NFS version 3. It needs Linux. */
export async function serve(directory: string, options?: ServeOptions): Promise<NfsServer> {
  // Loaded on first use, so that a program that is only a client starts sooner.
  return (await import('./serve.js')).startServer(directory, options);
}
