export { instantRetries } from './testing/instant-retries.ts';
export { seededRandom } from './testing/random.ts';
export { createVirtualClock, type VirtualClock } from './testing/virtual-clock.ts';
