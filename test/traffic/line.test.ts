import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Line } from '../../src/traffic/line.ts';

test('an empty line has no first, and shifting it changes nothing', () => {
  const line = new Line();
  expect([line.first, line.shift(), line.size]).toEqual([undefined, undefined, 0]);
});

test('a place that was left keeps no neighbour alive', () => {
  const line = new Line();
  const [, middle] = ['a', 'b', 'c'].map((item) => line.join(item));
  line.leave(middle);
  expect([middle.before, middle.after]).toEqual([undefined, undefined]);
});

test('in any order of joining, leaving and shifting it agrees with an array', () => {
  const steps = fc.array(fc.tuple(fc.constantFrom('join', 'join', 'leave', 'shift'), fc.nat()), {
    size: 'medium',
  });
  const property = fc.property(steps, (moves) => {
    const line = new Line();
    const places = [];
    let model = [];
    for (const [move, pick] of moves) {
      if (move === 'shift') {
        expect(line.shift()).toBe(model.shift());
      } else if (move === 'leave' && places.length) {
        const item = pick % places.length;
        expect(line.leave(places[item])).toBe(model.includes(item));
        model = model.filter((other) => other !== item);
      } else {
        model.push(places.length);
        places.push(line.join(places.length));
      }
      expect([line.size, line.first]).toEqual([model.length, model[0]]);
    }
    expect(model.map(() => line.shift())).toEqual(model);
  });
  fc.assert(property, { seed: 5, numRuns: 30 });
});
