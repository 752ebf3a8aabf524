export * from './types.js';
export { MAX_ENCODED_BYTES, MAX_PLACED_BYTES, malformedXdr, type XdrMessage, XdrReader, XdrWriter } from './xdr.js';
