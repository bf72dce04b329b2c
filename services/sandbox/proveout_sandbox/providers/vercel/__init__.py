"""The vercel provider."""
