#!/usr/bin/env node
// Not built, so that npm can link it before the first build.
import "../dist/main.js";
