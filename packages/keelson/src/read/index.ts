// What a stored session shows, for tools that render one. It runs in a browser too.
export * from "@keelson/core/read";
