import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Queue } from '../../src/traffic/queue.ts';

test('an empty queue has no first, and shifting it changes nothing', () => {
  const queue = new Queue();
  expect([queue.first, queue.shift(), queue.size]).toEqual([undefined, undefined, 0]);
});

test('a place that was left keeps no neighbour alive', () => {
  const queue = new Queue();
  const [, middle] = ['a', 'b', 'c'].map((item) => queue.push(item));
  queue.remove(middle);
  expect([middle.before, middle.after]).toEqual([undefined, undefined]);
});

test('in any order of joining, leaving and shifting it agrees with an array', () => {
  const steps = fc.array(fc.tuple(fc.constantFrom('join', 'join', 'leave', 'shift'), fc.nat()), {
    size: 'medium',
  });
  const property = fc.property(steps, (moves) => {
    const queue = new Queue();
    const places = [];
    let model = [];
    for (const [move, pick] of moves) {
      if (move === 'shift') {
        expect(queue.shift()).toBe(model.shift());
      } else if (move === 'leave' && places.length) {
        const item = pick % places.length;
        expect(queue.remove(places[item])).toBe(model.includes(item));
        model = model.filter((other) => other !== item);
      } else {
        model.push(places.length);
        places.push(queue.push(places.length));
      }
      expect([queue.size, queue.first]).toEqual([model.length, model[0]]);
    }
    expect(model.map(() => queue.shift())).toEqual(model);
  });
  fc.assert(property, { seed: 5, numRuns: 30 });
});
