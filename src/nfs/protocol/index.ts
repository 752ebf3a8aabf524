export * from './codecs.js';
export * from './constants.js';
export * from './status.js';
export type * from './types.js';
