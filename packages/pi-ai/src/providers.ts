import type { PiModel } from "./pi-types.ts";

// Each provider's domain, then the variables that hold its key. pi-ai does not export the names, and hands a key
// to whatever URL a model of that provider has. A test holds this table to pi-ai's.
const PROVIDERS = new Map<string, readonly [domain: string, ...variables: string[]]>([
  ["amazon-bedrock", ["amazonaws.com"]],
  ["anthropic", ["anthropic.com", "ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY"]],
  ["azure-openai-responses", ["azure.com", "AZURE_OPENAI_API_KEY"]],
  ["cerebras", ["cerebras.ai", "CEREBRAS_API_KEY"]],
  ["cloudflare-ai-gateway", ["cloudflare.com", "CLOUDFLARE_API_KEY"]],
  ["cloudflare-workers-ai", ["cloudflare.com", "CLOUDFLARE_API_KEY"]],
  ["deepseek", ["deepseek.com", "DEEPSEEK_API_KEY"]],
  ["fireworks", ["fireworks.ai", "FIREWORKS_API_KEY"]],
  ["github-copilot", ["githubcopilot.com", "COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"]],
  ["google", ["googleapis.com", "GEMINI_API_KEY"]],
  ["google-vertex", ["googleapis.com", "GOOGLE_CLOUD_API_KEY"]],
  ["groq", ["groq.com", "GROQ_API_KEY"]],
  ["huggingface", ["huggingface.co", "HF_TOKEN"]],
  ["kimi-coding", ["kimi.com", "KIMI_API_KEY"]],
  ["minimax", ["minimax.io", "MINIMAX_API_KEY"]],
  ["minimax-cn", ["minimaxi.com", "MINIMAX_CN_API_KEY"]],
  ["mistral", ["mistral.ai", "MISTRAL_API_KEY"]],
  ["moonshotai", ["moonshot.ai", "MOONSHOT_API_KEY"]],
  ["moonshotai-cn", ["moonshot.cn", "MOONSHOT_API_KEY"]],
  ["openai", ["openai.com", "OPENAI_API_KEY"]],
  ["openai-codex", ["chatgpt.com"]],
  ["opencode", ["opencode.ai", "OPENCODE_API_KEY"]],
  ["opencode-go", ["opencode.ai", "OPENCODE_API_KEY"]],
  ["openrouter", ["openrouter.ai", "OPENROUTER_API_KEY"]],
  ["vercel-ai-gateway", ["vercel.sh", "AI_GATEWAY_API_KEY"]],
  ["xai", ["x.ai", "XAI_API_KEY"]],
  ["xiaomi", ["xiaomimimo.com", "XIAOMI_API_KEY"]],
  ["xiaomi-token-plan-ams", ["xiaomimimo.com", "XIAOMI_TOKEN_PLAN_AMS_API_KEY"]],
  ["xiaomi-token-plan-cn", ["xiaomimimo.com", "XIAOMI_TOKEN_PLAN_CN_API_KEY"]],
  ["xiaomi-token-plan-sgp", ["xiaomimimo.com", "XIAOMI_TOKEN_PLAN_SGP_API_KEY"]],
  ["zai", ["z.ai", "ZAI_API_KEY"]],
]);

/** Whether pi-ai's catalogue has this provider. It loads nothing. */
export function isCatalogueProvider(provider: string): boolean {
  return PROVIDERS.has(provider);
}

/** The variables that may hold this model's key, or `undefined` if it is not on a known provider's own servers. */
export function keyVariables({ provider, baseUrl }: PiModel): string[] | undefined {
  const known = PROVIDERS.get(provider);
  if (!known) return undefined;
  const [domain, ...variables] = known;
  // Azure's models have no URL: it comes from the same environment as the key.
  if (baseUrl === "") return provider === "azure-openai-responses" ? variables : undefined;
  return URL.canParse(baseUrl) && `.${new URL(baseUrl).hostname}`.endsWith(`.${domain}`)
    ? variables
    : undefined;
}
