export async function transactionId(client) {
  return Number((await client.query('SELECT pg_current_xact_id() AS id')).rows[0].id);
}

/** Commits other transactions until one of them has had `id`. */
export async function commitIdsPast(pool, id) {
  while ((await transactionId(pool)) <= id);
}
