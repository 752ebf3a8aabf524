// What the two ends tell each other as they connect (RFC 8797).

/** The largest Send that we make or take, header included. */
export const INLINE_BYTES = 4096;
const UNIT_BYTES = 1024;
/** The format identifier, then its version. */
const SIGNATURE = Buffer.from([0xf6, 0xab, 0x0e, 0x18, 1]);
const REMOTE_INVALIDATION = 0x01;

export interface Agreement {
  /** The largest Send to the peer. */
  readonly sendBytes: number;
  /** The largest Send from the peer. */
  readonly receiveBytes: number;
  readonly remoteInvalidation: boolean;
}

export function encodePrivateData(remoteInvalidation: boolean): Buffer {
  const size = INLINE_BYTES / UNIT_BYTES - 1;
  return Buffer.from([...SIGNATURE, remoteInvalidation ? REMOTE_INVALIDATION : 0, size, size]);
}

export function agreeWith(privateData: Buffer): Agreement {
  // A lower layer may have put data of its own first.
  const start = privateData.indexOf(SIGNATURE);
  const fields = start < 0 ? [] : privateData.subarray(start + SIGNATURE.length);
  const [flags = 0, peerSends = 0, peerReceives = 0] = fields.length >= 3 ? fields : [];
  const agree = (size: number) => Math.min((size + 1) * UNIT_BYTES, INLINE_BYTES);
  return {
    sendBytes: agree(peerReceives),
    receiveBytes: agree(peerSends),
    remoteInvalidation: (flags & REMOTE_INVALIDATION) !== 0,
  };
}
