import { refuse } from '../retry/rules.ts';

/**
 * `client` with some members replaced. `release` does nothing, so that an ORM can treat it as a
 * pool's client, and the members in `forbidden` are refused.
 */
export function guardClient<Client extends object>(
  client: Client,
  replacements: object,
  forbidden: readonly PropertyKey[],
): Client {
  return new Proxy(client, {
    get(target, name, guard) {
      if (Object.hasOwn(replacements, name)) return Reflect.get(replacements, name);
      if (name === 'release') return doNothing;
      if (forbidden.includes(name)) refuse(`${String(name)} cannot be used in a transaction`);
      const member: unknown = Reflect.get(target, name);
      // Left unbound, `Symbol.asyncDispose` calls the `release` above.
      const isMethod = typeof member === 'function' && typeof name === 'string';
      if (!isMethod || name === 'constructor') return member;
      return (...args: unknown[]) => {
        const result: unknown = member.apply(target, args);
        // `on` and its like return the client, for chaining.
        return result === target ? guard : result;
      };
    },
  });
}

function doNothing(): void {}
