import { isIPv6 } from 'node:net';
import { invalidArgument } from '../../errors.js';

export interface NfsUrl {
  /** Without brackets. */
  readonly host: string;
  readonly port: number | undefined;
  /** Absolute, with its escapes undone. */
  readonly path: Buffer;
  /** `nfs://HOST[:PORT]`, for messages. */
  readonly origin: string;
}

export const isNfsUrl = (text: string): boolean => /^nfs:\/\//i.test(text);

/** Not WHATWG's parser, which would drop a final `/.` and cut a file's name at `#` or `?`. */
export function parseNfsUrl(url: string | URL): NfsUrl {
  const text = String(url);
  const refuse = (why: string) =>
    invalidArgument(
      'url',
      `${JSON.stringify(text)} ${why}.`,
      'Write nfs://HOST[:PORT]/PATH, as in nfs://10.0.0.2/export/file or nfs://[fd00::2]:20049/export/file.',
    );
  const [, origin, bracketed, name, digits, escaped = '/'] =
    /^(nfs:\/\/(?:\[([^\]]+)\]|([^\s/:@[\]]+))(?::(\d*))?)(\/.*)?$/is.exec(text) ?? [];
  if (origin === undefined) throw refuse('is not an NFS URL');
  const host = bracketed?.replace('%25', '%') ?? name!;
  if (bracketed && !isIPv6(host)) throw refuse('has no IPv6 address between its brackets');
  const port = digits ? Number(digits) : undefined;
  if (port !== undefined && (port < 1 || port > 0xffff)) throw refuse('has a port outside 1 to 65535');
  const bytes = Buffer.from(escaped)
    .toString('latin1')
    .replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
  if (bytes.includes('\0')) throw refuse('has a NUL byte in its path');
  return { host, port, path: Buffer.from(bytes, 'latin1'), origin: origin.replace(/:$/, '') };
}
