/** Opens a store that exists. It loads only that backend, which keeps a traced process short. */
export async function openStore(backend, location) {
  const exported = await import(`@keelson/storage-${backend}`);
  return exported[`${backend}Repo`](location, { create: false });
}
