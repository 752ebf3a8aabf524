// `verbline/verbs`
export { listDevices, openDevice } from './devices.js';
export { VerblineError } from './errors.js';
export type * from './verbs/index.js';
