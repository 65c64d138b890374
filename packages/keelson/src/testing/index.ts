export * from "@keelson/runtime/testing";
