export { connect } from './connection/connect.js';
export { listen } from './connection/listen.js';
export type * from './connection/types.js';
export { VerblineError } from './errors.js';
export type { Endpoint } from './verbs/index.js';
