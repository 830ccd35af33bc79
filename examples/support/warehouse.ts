// A stand-in for the service that the handlers of the three queue examples call.

export const ORDERS = ['kettle', 'teapot', 'samovar'];

export interface Warehouse {
  /** Fails once for the teapot, and for the samovar until `restock`. */
  ship(order: string): void;
  restock(): void;
  readonly allShipped: Promise<void>;
}

export function createWarehouse(): Warehouse {
  const waiting = new Set(ORDERS);
  let isBusy = true;
  let hasSamovars = false;
  let finish: () => void;
  return {
    ship(order) {
      if (order === 'samovar' && !hasSamovars) throw new Error('Out of stock');
      if (order === 'teapot' && isBusy) {
        isBusy = false;
        throw new Error('Busy');
      }
      console.log(`${order}: shipped`);
      waiting.delete(order);
      if (!waiting.size) finish();
    },
    restock() {
      hasSamovars = true;
    },
    allShipped: new Promise((resolve) => {
      finish = resolve;
    }),
  };
}
