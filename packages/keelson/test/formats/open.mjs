/** Opens a store that exists. It loads only that backend, since the kill test starts a process for every system call. */
export async function openStore(backend, location) {
  const exported = await import(`@keelson/storage-${backend}`);
  return exported[`${backend}Repo`](location, { create: false });
}
