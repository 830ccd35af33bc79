/**
 * What `work` gives the ORM, which resolves its own promise with it once it has committed. Resolving
 * a promise reads `then`, so that shows even if the code around the ORM goes on to fail.
 */
export class Receipt {
  wasPassedOn = false;
  private isHandedOver = false;

  constructor() {
    // The reads on its way to the ORM are over by then, and COMMIT cannot have been answered.
    process.nextTick(() => {
      this.isHandedOver = true;
    });
  }

  // biome-ignore lint/suspicious/noThenProperty: being read is its purpose.
  get then(): undefined {
    this.wasPassedOn ||= this.isHandedOver;
    return undefined;
  }
}
